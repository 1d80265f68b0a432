"""Basis expansions."""
