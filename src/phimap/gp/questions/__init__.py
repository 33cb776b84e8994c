"""What the user will ask about. It settles the blocks of tuning and the rows that are held out."""
