"""LoRA adapters: finding them, and holding them against the model that they are put on."""
