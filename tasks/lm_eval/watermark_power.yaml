task: watermark_power
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
