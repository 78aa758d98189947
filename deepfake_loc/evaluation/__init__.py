"""Data set readers, and metrics that compare predictions with ground truth. docs/evaluate.md defines each metric."""
