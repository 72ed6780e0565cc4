"""Moved."""  # TRANSITION

from llamalift.values.catalog.cards import CARDS, ECC_SHARE, OTHER_WORDS, USUAL, Card

__all__ = ["CARDS", "ECC_SHARE", "OTHER_WORDS", "USUAL", "Card"]
