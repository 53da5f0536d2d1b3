services:
  agent: {image: sample}
