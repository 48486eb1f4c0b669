"""The process's streams and signals, and what a person sees and is asked there."""
