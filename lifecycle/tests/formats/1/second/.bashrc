if [ -r ~/.config/palisade/langfuse.env ]; then set -a; . ~/.config/palisade/langfuse.env; set +a; fi
