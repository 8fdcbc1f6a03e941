"""What a step did to a module: its graph, layouts, fusion and text, before and after."""
