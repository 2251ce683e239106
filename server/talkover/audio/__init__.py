"""Audio frames, resampling, codecs, voice activity detection and echo suppression."""
