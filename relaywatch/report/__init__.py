"""Writers of a report, for the terminal and the browser. No TVM."""
