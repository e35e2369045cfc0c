"""What the bytes of each protocol mean, a frame at a time. Nothing here knows of packets or of the conversation."""
