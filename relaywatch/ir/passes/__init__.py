"""Writes passes and their contexts as Python source, and makes passes from that source again."""
