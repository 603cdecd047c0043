"""Sources and sinks: Arrow batches with positions. They know nothing of clustering."""
