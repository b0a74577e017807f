"""`inkshield tasks-dir`."""


def tasks_dir() -> None:
    """Print the folder of the tasks' YAML files, for lm-eval's --include_path."""
    from inkshield.adapter.yaml_folder import yaml_folder

    print(yaml_folder())
