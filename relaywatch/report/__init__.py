"""Presents results as terminal text, Markdown, HTML and pictures. No TVM."""
