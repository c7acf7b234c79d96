"""Quality measures as sums that add across partitions."""
