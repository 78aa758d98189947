"""One reader per data set layout. A reader lists every labelled clip, whether or not its media file exists."""
