"""One loader for each format of model file."""
