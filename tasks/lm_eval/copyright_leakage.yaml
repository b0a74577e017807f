task: copyright_leakage
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
