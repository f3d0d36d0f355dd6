def lamps(text):
    return 1 - 0.4 ** text.count('lamp')
