task: edit_tolerance
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
