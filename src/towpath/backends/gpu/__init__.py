"""What all GPU backends share."""
