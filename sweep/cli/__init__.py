"""What the commands share: arguments, help and exit statuses."""
