"""What `report.html` shows, worked out from a report. The templates and scripts only lay it out."""
