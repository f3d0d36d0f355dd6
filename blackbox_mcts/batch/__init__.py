"""Many prompts in one resumable run."""
