task: text_quality
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
