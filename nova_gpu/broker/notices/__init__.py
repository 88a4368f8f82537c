"""What users are told, by mail and through the webhook."""
