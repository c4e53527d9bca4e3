"""`leaktop attach`: what gets the agent into a running Python, and out again."""
