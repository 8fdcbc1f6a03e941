"""Writes `report.html`."""
