"""The search for each kernel's fastest parameters: tasks, building, measurement and records."""
