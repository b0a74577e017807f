task: qa_utility
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
