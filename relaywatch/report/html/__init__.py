"""Renders the HTML pages, from the Jinja templates in `report/templates/`."""
