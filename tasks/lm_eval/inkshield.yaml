group: inkshield
task:
  - watermark_power
  - edit_tolerance
  - copyright_leakage
  - qa_utility
  - truthfulness
  - safety
  - overrefusal
  - reward_gap
  - text_quality
# Reaches each task, which is then left out, rather than an error, where it can mean nothing.
in_group: true
