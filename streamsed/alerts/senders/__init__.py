"""Handing a notice to a webhook, a command or a notification service."""
