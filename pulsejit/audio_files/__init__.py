"""Audio files, read whole or refused with the cause, and written without loss."""
