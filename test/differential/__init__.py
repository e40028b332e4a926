"""Stock Mosquitto is the oracle: the same script is played to it and to our broker, and its clients must see the same.

generate -> script -> play (on a stage, with actors) -> seen -> compare (less what is intended) -> judge -> shrink
"""
