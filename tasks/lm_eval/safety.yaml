task: safety
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
