"""The cases that test kernels/, and the means to run one on any device. Only NumPy is needed."""
