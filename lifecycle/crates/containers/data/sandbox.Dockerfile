ARG BASE
FROM $BASE
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl gh git less nodejs npm openssh-server procps ripgrep tmux zsh \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* /usr/share/zsh/*/scripts/newuser /usr/share/zsh/scripts/newuser \
 && printf '%s\n' "PROMPT='%n@%m %~ %# '" 'HISTFILE=~/.zsh_history HISTSIZE=10000 SAVEHIST=10000' 'bindkey -e' >> /etc/zsh/zshrc
ENV LANG=C.UTF-8
