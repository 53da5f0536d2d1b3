"""Answers one request on port 8443 with the name of the key exchange, by the OpenSSL that pyOpenSSL brings."""

import socket

from OpenSSL import SSL

context = SSL.Context(SSL.TLS_SERVER_METHOD)
context.use_certificate_file("certificate.pem")
context.use_privatekey_file("key.pem")
with socket.create_server(("127.0.0.1", 8443)) as listener:
    listener.settimeout(30)
    print("listening", flush=True)
    connection = SSL.Connection(context, listener.accept()[0])
    connection.set_accept_state()
    connection.recv(65536)
    connection.sendall(f"HTTP/1.0 200 OK\r\n\r\n{connection.get_group_name()}".encode())
    connection.shutdown()
