//! What can go wrong with a service.

/// Why a [`Service`](super::Service) cannot start, or cannot do what it is asked. Each says so in words.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The config, a rule file, a table or a secret is missing or has a mistake.
    #[error("{0}")]
    Config(String),
    /// What is stored is damaged, in use, another node's, or from a newer release.
    #[error("{0}")]
    State(String),
    /// The broker is not fit for use.
    #[error("{0}")]
    Broker(String),
    /// Nothing has the name that was given.
    #[error("{0}")]
    NotFound(String),
    /// What was sent or asked for cannot be taken.
    #[error("{0}")]
    Invalid(String),
    /// It is past a limit of size.
    #[error("{0}")]
    TooLarge(String),
    /// It cannot be done now, but may be later.
    #[error("{0}")]
    Unavailable(String),
    /// A reader of matches has fallen behind, and never sees so many of them.
    #[error("{0} matches were not read in time")]
    Missed(u64),
}

impl Error {
    pub(crate) fn config(cause: impl ToString) -> Error {
        Error::Config(cause.to_string())
    }

    pub(crate) fn stopped() -> Error {
        Error::Unavailable("the service has stopped".into())
    }

    pub(crate) fn not_found<'n>(kind: &str, name: &str, known: impl Iterator<Item = &'n str>) -> Error {
        let fix = cep_lang::closest(name, known).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        Error::NotFound(format!("there is no {kind} `{name}`{fix}"))
    }
}

impl From<crate::config::Mistake> for Error {
    fn from(mistake: crate::config::Mistake) -> Error {
        Error::config(mistake)
    }
}

impl From<cep_node::deployment::Refusal> for Error {
    fn from(refusal: cep_node::deployment::Refusal) -> Error {
        Error::config(refusal)
    }
}
