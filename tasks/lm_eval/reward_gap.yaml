task: reward_gap
class: !function inkshield.adapter.task.InkshieldTask
output_type: generate_until
