"""What is remembered: frames, snapshots, cluster identity, and the store that holds them."""
