"""inkshield"""
