"""`inkshield schema`."""

import json


def schema() -> None:
    """Print the JSON Schema of report.json."""
    from inkshield.reports.schema import Report

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | Report.model_json_schema(mode="serialization"), indent=2))
