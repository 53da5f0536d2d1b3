services: {sandbox: {shm_size: 1g}}
