"""What runs pass around: values, files and messages, and their JSON."""
