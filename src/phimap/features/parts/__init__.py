"""The finite parts of φ that stand beside the kernel's features, and leave no residual."""
