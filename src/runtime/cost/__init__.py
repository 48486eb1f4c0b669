"""Tokens, money, prices and budgets."""
