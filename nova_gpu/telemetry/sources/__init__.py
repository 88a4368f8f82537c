"""The sources that come with nova-gpu."""
