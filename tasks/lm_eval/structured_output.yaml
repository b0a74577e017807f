task: structured_output
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
