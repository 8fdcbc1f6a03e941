"""Recording a compile: the pass tree, the user's modules, and the run folder."""
