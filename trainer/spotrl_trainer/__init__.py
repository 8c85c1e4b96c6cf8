"""What runs in the container: a supervisor, and under it Ray and a training or export task."""
