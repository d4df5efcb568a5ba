"""The settings of AudioBERTScore that agree best with listeners."""
