//! Streams a file to disk.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use palisade_system::draft::Draft;
use palisade_system::operator::Operator;
use sha2::{Digest, Sha256};

use super::{Client, Request, Response, Url};

const MAX_REDIRECTS: usize = 10;

impl Client {
    /// Saves at most `limit` bytes as `target`, and gives their SHA-256 in hex.
    ///
    /// `target` is replaced only by a whole file, and by one with the digest `expected` if that is given.
    pub fn download(
        &self,
        url: &Url,
        target: &Path,
        mode: u32,
        limit: u64,
        expected: Option<&str>,
        operator: Operator,
    ) -> Result<String> {
        let attempt = || -> Result<String> {
            let folder = target.parent().unwrap_or(target);
            let mut draft = Draft::in_folder(folder)?;
            let digest = self.copy(self.follow_redirects(url.clone())?, &mut draft.file, limit, operator)?;
            if let Some(expected) = expected {
                ensure!(
                    expected.eq_ignore_ascii_case(&digest),
                    "the download's SHA-256 is {digest}, and should be {expected}"
                );
            }
            draft.file.sync_all()?;
            draft.publish(target.file_name().unwrap_or_default(), mode)?;
            Ok(digest)
        };
        attempt().with_context(|| format!("cannot download {url} to {}", target.display()))
    }

    fn follow_redirects(&self, mut url: Url) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.open(&Request::new("GET", url.clone()))?;
            match (response.status(), response.header("Location")) {
                (200, _) => return Ok(response),
                (301..=303 | 307 | 308, Some(location)) => {
                    let next = url.follow(location).context("the server redirects to an invalid address")?;
                    ensure!(next.is_tls() || !url.is_tls(), "the server redirects from https to {}", next.origin());
                    url = next;
                }
                (status, _) => bail!("{} answered {status}", url.origin()),
            }
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }

    /// A large file may take any time, as long as it keeps coming.
    fn copy(&self, mut response: Response, file: &mut File, limit: u64, operator: Operator) -> Result<String> {
        let announced = response.header("Content-Length").and_then(|length| length.parse().ok()).unwrap_or(0);
        let (mut hash, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 64 * 1024]);
        let mut progress = operator.progress_bar();
        loop {
            response.renew_deadline(self.timeout);
            let count = response.read(&mut buffer)?;
            size += count as u64;
            ensure!(size.max(announced) <= limit, "the download is larger than {limit} bytes");
            if count == 0 {
                return Ok(hex::encode(hash.finalize()));
            }
            if let Some(progress) = &mut progress {
                progress.update(size, announced);
            }
            hash.update(&buffer[..count]);
            file.write_all(&buffer[..count])?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::os::unix::fs::PermissionsExt;
    use std::{fs, thread};

    use super::*;
    use palisade_system::crypto::digest;

    /// Gives each answer to one request.
    fn origin(answers: &'static [&str]) -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap()).parse().unwrap();
        thread::spawn(move || {
            for (answer, mut stream) in answers.iter().zip(listener.incoming().flatten()) {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ = write!(stream, "HTTP/1.1 {answer}");
            }
        });
        url
    }

    #[test]
    fn only_a_whole_and_right_file_replaces_the_old_one() {
        const NEW: &str = "200 OK\r\nContent-Length: 3\r\n\r\nnew";
        const MOVED: &str = "302 Found\r\nLocation: /other?signature=1\r\nContent-Length: 0\r\n\r\n";
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("program");
        fs::write(&target, "old").unwrap();
        let download = |answers| {
            Client::new().unwrap().download(
                &origin(answers),
                &target,
                0o755,
                8,
                Some(&digest(b"new")),
                Operator::ABSENT,
            )
        };
        for (answers, problem) in [
            (&["200 OK\r\nContent-Length: 5\r\n\r\nnew"][..], "cut short"),
            (&["200 OK\r\nContent-Length: 3\r\n\r\nbad"], "SHA-256"),
            (&["200 OK\r\n\r\nmore than eight"], "larger than 8"),
            (&["404 Not Found\r\nContent-Length: 3\r\n\r\nnew"], "answered 404"),
            (&[MOVED; 11], "more than 10"),
        ] {
            let error = format!("{:#}", download(answers).unwrap_err());
            assert!(error.contains(problem), "{error}");
            assert_eq!(fs::read(&target).unwrap(), b"old");
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
        assert_eq!(download(&[MOVED, NEW]).unwrap(), digest(b"new"));
        assert_eq!(fs::read(&target).unwrap(), b"new");
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o755);
    }
}
